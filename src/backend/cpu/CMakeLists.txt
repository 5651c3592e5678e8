kvfork_layer(cpu
  SOURCES attention.cpp attention_plan.cpp cpu_backend.cpp float_matrix.cpp head.cpp
          int8_matrix.cpp key_writer.cpp packed_matrix.cpp pages.cpp product.cpp slice.cpp
  USES backend kernels)
