kvfork_layer(adapters
  SOURCES learned_prefix.cpp lora.cpp lora_config.cpp lora_targets.cpp low_rank_update.cpp
          module_pattern.cpp peft_folder.cpp
  USES formats)
