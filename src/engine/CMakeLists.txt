kvfork_layer(engine
  SOURCES branch_task.cpp branches.cpp call.cpp checks.cpp devices.cpp engine.cpp
          generation_stream.cpp generation_task.cpp gpus.cpp holds.cpp host_states.cpp
          loaded_model.cpp mask_slot.cpp model.cpp prefix.cpp prefix_maker.cpp prompt.cpp roster.cpp
          runner.cpp score_task.cpp step_loop.cpp task.cpp
  USES cpu decode model scheduler store)
target_compile_definitions(kvfork_engine PRIVATE KVFORK_VERSION="${PROJECT_VERSION}")
