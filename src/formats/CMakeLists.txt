kvfork_layer(formats
  SOURCES checkpoint.cpp config.cpp file.cpp file_tensor.cpp folder.cpp json.cpp model_file.cpp
          mxfp4_tensor.cpp safetensors.cpp
  USES tensor)
target_link_libraries(kvfork_formats PRIVATE nlohmann_json::nlohmann_json)
