kvfork_layer(families
  SOURCES families.cpp gemma2.cpp gemma3.cpp gemma4.cpp gpt2.cpp gpt_neox.cpp gpt_oss.cpp
          granite.cpp lfm2.cpp llama.cpp llama_parts.cpp mistral.cpp nemotron_h.cpp olmo.cpp
          opt.cpp phi3.cpp qwen2.cpp qwen3.cpp qwen3_5.cpp qwen3_moe.cpp smollm3.cpp
  USES blocks)
