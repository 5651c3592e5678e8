# Preloaded by scripts/test-amx.sh.
add_library(kvfork_amx_traps MODULE processor.cpp tile_instructions.cpp)
kvfork_compile_options(kvfork_amx_traps)
# A signal handler may not allocate its thread's variables.
target_compile_options(kvfork_amx_traps PRIVATE -O3 -mavx512f -ftls-model=initial-exec)
