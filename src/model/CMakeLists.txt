kvfork_layer(model
  SOURCES families.cpp gpt2.cpp learned_prefix.cpp llama.cpp llama_parts.cpp loader.cpp lora.cpp
          mistral.cpp qwen2.cpp qwen3.cpp rope.cpp transformer.cpp
  USES backend formats)
