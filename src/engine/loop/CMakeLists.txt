kvfork_layer(loop
  SOURCES active_calls.cpp call.cpp engine.cpp pinned_prefixes.cpp runner.cpp step_loop.cpp task.cpp
  USES load scheduler)
