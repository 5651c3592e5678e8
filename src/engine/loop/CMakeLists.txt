kvfork_layer(loop
  SOURCES active_calls.cpp call.cpp engine.cpp importing.cpp pinned_prefixes.cpp request.cpp
          runner.cpp step_loop.cpp submission.cpp
  PRIVATE_HEADERS active_calls.h call.h pinned_prefixes.h request.h runner.h
  USES load scheduler)
