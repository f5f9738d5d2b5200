"""The verbs, each as a sequence of stages."""
