kvfork_layer(cpu
  SOURCES attention.cpp attention_plan.cpp attention_task.cpp attention_waves.cpp cpu_backend.cpp
          disk_table.cpp float_matrix.cpp head.cpp int8_matrix.cpp key_writer.cpp mixture.cpp
          packed_matrix.cpp pages.cpp product.cpp quantised_matrix.cpp quantised_span.cpp
          scanner.cpp slice.cpp snapshot_layout.cpp
  USES backend kernels)
