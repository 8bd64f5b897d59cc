"""The one intermediate representation: nodes, text form, verifier and reference semantics."""
