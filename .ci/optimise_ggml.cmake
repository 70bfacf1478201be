# CI builds llama.cpp unoptimised to save time, apart from ggml, which does the arithmetic.
add_compile_options(-O2)
