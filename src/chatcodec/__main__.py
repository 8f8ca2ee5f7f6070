from chatcodec.cli import main

main()
