"""Where sampling values come from, and how llama-cpp-python is made to apply them as other engines do."""

import json
import pickle

import gguf
import numpy as np
import pytest

from chatcodec import ChatTemplate, LoadError
from chatcodec.engines import Facts, Job, Sampling
from chatcodec.engines.llama_cpp_python import Generation
from serving import HELLO, small_template

SOURCE = small_template().sources["default"]


@pytest.mark.parametrize(
    ("config", "wanted"),
    [
        ({"do_sample": True, "temperature": 0.6, "top_k": 20.0, "eos_token_id": 2}, {"temperature": 0.6, "top_k": 20}),
        ({"do_sample": False, "temperature": 0.6}, {"temperature": 0}),
        ({"temperature": "hot", "top_p": 7, "top_k": True, "min_p": None, "repetition_penalty": 0}, {}),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_generation_config(tmp_path, config, wanted, encoding):
    (tmp_path / "chat_template.jinja").write_text(SOURCE)
    (tmp_path / "generation_config.json").write_text(json.dumps(config), encoding)
    params = ChatTemplate.load(tmp_path).apply(messages=HELLO)
    assert pickle.loads(pickle.dumps(params)).sampling == params.sampling == wanted


def test_a_gguf_files_defaults(tmp_path):
    writer = gguf.GGUFWriter(path := tmp_path / "model.gguf", "llama")
    writer.add_chat_template(SOURCE)
    writer.add_sampling_temp(0.5)
    writer.add_sampling_top_k(20)
    writer.add_sampling_penalty_repeat(1.25)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    assert ChatTemplate.load(path).sampling == {"temperature": 0.5, "top_k": 20, "repetition_penalty": 1.25}
    assert ChatTemplate.load(path, sampling={"top_p": 0.9}).sampling == {"top_p": 0.9}


@pytest.mark.parametrize("sampling", [{"temp": 1}, {"top_p": 2}, "hot"])
def test_defaults_that_a_caller_gives_are_checked(sampling):
    with pytest.raises(LoadError, match="sampling="):
        ChatTemplate(SOURCE, sampling=sampling)


def test_llama_cpp_python_gets_scores_that_have_the_temperature_in_them():
    class Model:
        n_batch, eval_tokens = 512, ()

        def longest_token_prefix(self, cached, prompt):
            return 0

        def set_seed(self, seed):
            pass

        def generate(self, prompt, logits_processor, **options):
            self.options, self.scores = options, logits_processor[0](prompt, np.log(np.float32([0.25, 0.75])))
            yield 1

    template, model = small_template(), Model()
    sampling = Sampling(temperature=0.5, presence_penalty=1, logit_bias={0: 2})
    job = Job.create(template, template.apply(messages=HELLO), Facts(4096), sampling=sampling, top_logprobs=1)
    (output,) = Generation(model, job).outputs()
    assert (model.options["temp"], model.options["presence_penalty"]) == (1, 2)
    assert model.scores == pytest.approx((np.log([0.25, 0.75]) + np.array([2, 0])) / 0.5)
    assert output.logprobs[0].top == [(1, pytest.approx(np.log(0.75)))]
