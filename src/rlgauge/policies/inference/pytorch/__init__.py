"""torch modules, TorchScript and exported programs. torch is imported only where one is met."""
