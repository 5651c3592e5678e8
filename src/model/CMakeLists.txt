kvfork_layer(model
  SOURCES dimensions.cpp generation_config.cpp loader.cpp multimodal.cpp settings_hash.cpp
          tensor_names.cpp transformer.cpp
  USES adapters backend)
