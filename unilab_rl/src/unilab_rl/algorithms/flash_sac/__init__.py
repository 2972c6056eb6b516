"""FlashSAC (Kim et al., arXiv:2604.04539). The paper's update is in `learner`."""
