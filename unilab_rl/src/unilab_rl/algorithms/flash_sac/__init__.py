"""FlashSAC (Kim et al., arXiv:2604.04539). It knows tensors only."""
