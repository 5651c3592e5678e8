kvfork_layer(api SOURCES branches.cpp generation_stream.cpp model.cpp pending.cpp prefix.cpp
  USES jobs)
target_compile_definitions(kvfork_api PRIVATE KVFORK_VERSION="${PROJECT_VERSION}")
