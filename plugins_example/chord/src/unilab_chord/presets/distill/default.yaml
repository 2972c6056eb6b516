train:
  collector: inline
