from product.conftest import remove_compiler  # noqa: F401
