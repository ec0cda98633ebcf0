# Adam with decoupled weight decay.
kind: adamw
