"""The ways between TFLite and the IR: model files, and the context of a running interpreter."""
