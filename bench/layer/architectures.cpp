#include "bench/layer/architectures.h"

namespace layerbench {
namespace {

struct Sizes {
  Index hidden, heads, kv_heads, head_dim, ffn, vocab, layers, experts = 1, top_k = 1;
};

Model like_llama(const Sizes& s) {
  return {"", s.hidden, s.heads, s.kv_heads, s.head_dim, s.ffn, s.vocab, s.layers, s.experts, s.top_k};
}

Model like_gpt(const Sizes& sizes, double attention_dropout = 0, double residual_dropout = 0) {
  Model model = like_llama(sizes);
  model.norm = Model::Norm::layer;
  model.activation = Model::Activation::gelu;
  model.attention_dropout = attention_dropout;
  model.residual_dropout = residual_dropout;
  model.block = {.rotary = 0, .qkv_bias = true, .output_bias = true};
  return model;
}

Model tied(Model model, Index positions = 0) {
  model.tied = true;
  model.positions = positions;
  return model;
}

Model unmasked(Model model) {
  model.causal = false;
  return model;
}

Model with(const RealBlock& block, Model model) {
  model.block = block;
  return model;
}

// Its config gives the experts' width apart from that of a dense layer.
Model with_dense_width(Model model, Index dense_ffn, Index shared_ffn = 0, Index dense_layers = 0) {
  model.dense_ffn = dense_ffn;
  model.shared_ffn = shared_ffn;
  model.dense_layers = dense_layers;
  return model;
}

}  // namespace

const std::vector<Architecture>& architectures() {
  const char* const parallel = "the saving from running attention and FFN side by side, where the model does";
  const char* const alibi = "the ALiBi biases of its scores";
  const auto partly_rotated = [](double share) {
    return RealBlock{.rotary = share, .qkv_bias = true, .output_bias = true};
  };
  const RealBlock qwen2{.window = 4096};
  const RealBlock qwen3{.head_norms = true, .window = 4096};
  static const std::vector<Architecture> known{
      {{"gpt2"}, tied(like_gpt({768, 12, 0, 0, 0, 50257, 12}, 0.1, 0.1), 1024), "gelu"},
      {{"gpt_neox"}, with(partly_rotated(0.25), like_gpt({6144, 64, 0, 0, 24576, 50432, 44})), "gelu", parallel},
      {{"opt"}, tied(like_gpt({768, 12, 0, 0, 3072, 50272, 12}, 0, 0.1), 2048), "relu"},
      {{"bloom"}, tied(like_gpt({64, 8, 0, 0, 0, 250880, 2})), "gelu", alibi},
      {{"mpt"}, tied(like_gpt({2048, 16, 0, 0, 0, 50368, 24})), "gelu", alibi},
      {{"falcon", "RefinedWeb", "RefinedWebModel"},
       with({}, tied(like_gpt({4544, 71, 0, 0, 0, 65024, 32}))),
       "gelu",
       parallel},
      {{"bert"}, unmasked(tied(like_gpt({768, 12, 0, 0, 3072, 30522, 12}, 0.1, 0.1), 512)), "gelu"},
      {{"llama"}, like_llama({4096, 32, 0, 0, 11008, 32000, 32}), "silu"},
      {{"mistral"}, with({.window = 4096}, like_llama({4096, 32, 8, 0, 14336, 32000, 32})), "silu"},
      {{"mixtral"}, like_llama({4096, 32, 8, 0, 14336, 32000, 32, 8, 2}), "silu"},
      {{"qwen2"}, with(qwen2, like_llama({4096, 32, 0, 0, 22016, 151936, 32})), "silu"},
      {{"qwen2_moe"},
       with_dense_width(with(qwen2, like_llama({2048, 16, 0, 0, 1408, 151936, 24, 60, 4})), 5632, 5632),
       "silu"},
      {{"qwen3"}, with(qwen3, like_llama({4096, 32, 0, 128, 22016, 151936, 32})), "silu"},
      {{"qwen3_moe"},
       with_dense_width(with(qwen3, like_llama({2048, 32, 4, 0, 768, 151936, 24, 128, 8})), 6144),
       "silu"},
      {{"gemma"}, tied(like_llama({3072, 16, 0, 256, 24576, 256000, 28})), "gelu"},
      {{"gemma2"},
       with({.branch_norms = true, .softcap = 50, .score_scalar = 256, .window = 4096},
            tied(like_llama({2304, 8, 4, 256, 9216, 256000, 26}))),
       "gelu",
       "the soft cap on its logits"},
      {{"gemma3_text", "gemma3"},
       with({.head_norms = true, .branch_norms = true, .score_scalar = 256, .window = 4096},
            tied(like_llama({2304, 8, 4, 256, 9216, 262208, 26}))),
       "gelu"},
      {{"phi"}, with(partly_rotated(0.5), like_gpt({2048, 32, 0, 0, 8192, 51200, 24})), "gelu", parallel},
      {{"phi3"}, like_llama({3072, 32, 0, 0, 8192, 32064, 32}), "silu"},
      {{"gpt_oss"},
       with({.qkv_bias = true, .output_bias = true, .sinks = true, .window = 128},
            like_llama({2880, 64, 8, 64, 2880, 201088, 36, 128, 4})),
       "silu",
       "its experts' biases"},
      {{"deepseek_v3", "deepseek_v2"},
       with_dense_width(like_llama({7168, 128, 0, 128, 2048, 129280, 61, 256, 8}), 18432, 2048, 3),
       "silu"}};
  return known;
}

}  // namespace layerbench
