"""Networks through `torch.compile`, beside eager PyTorch."""
