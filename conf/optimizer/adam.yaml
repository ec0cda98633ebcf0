# Adam.
kind: adam
