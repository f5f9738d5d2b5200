"""The verbs, each as a sequence of stages. Only this layer and `project` see a whole config."""
