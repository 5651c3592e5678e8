kvfork_layer(model
  SOURCES families.cpp generation_config.cpp gpt2.cpp learned_prefix.cpp llama.cpp llama_parts.cpp
          loader.cpp lora.cpp lora_config.cpp lora_targets.cpp low_rank_update.cpp mistral.cpp
          module_pattern.cpp peft_folder.cpp qwen2.cpp qwen3.cpp rope.cpp transformer.cpp
  USES backend formats)
