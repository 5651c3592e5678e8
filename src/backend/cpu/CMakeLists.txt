kvfork_layer(cpu
  SOURCES attention.cpp attention_plan.cpp cpu_backend.cpp head.cpp key_writer.cpp
          packed_matrix.cpp pages.cpp product.cpp slice.cpp
  USES backend kernels)
