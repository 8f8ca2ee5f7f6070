"""The engines that generate, behind one interface."""
