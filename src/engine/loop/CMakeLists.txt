kvfork_layer(loop
  SOURCES call.cpp engine.cpp holds.cpp roster.cpp runner.cpp step_loop.cpp task.cpp
  USES load scheduler)
