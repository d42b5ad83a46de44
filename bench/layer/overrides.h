#pragma once

#include <array>

#include "bench/layer/model.h"
#include "common/cases/case.h"

// The keys that replace a dimension of a case's model.
namespace layerbench {

struct Override {
  const char* key;
  Index Model::*dimension;
  const char* meaning;
};

// A dimension follows only from those before it.
inline constexpr std::array<Override, 9> kOverrides{{{"hidden", &Model::hidden, "width"},
                                                     {"heads", &Model::heads, "query heads"},
                                                     {"kv_heads", &Model::kv_heads, "key and value heads"},
                                                     {"head_dim", &Model::head_dim, "head size"},
                                                     {"ffn", &Model::ffn, "FFN width, of one expert if it has several"},
                                                     {"vocab", &Model::vocab, "vocabulary"},
                                                     {"layers", &Model::layers, "depth"},
                                                     {"experts", &Model::experts, "experts"},
                                                     {"top_k", &Model::top_k, "experts for each token"}}};

// The case's model with its overrides. Unless given, a head size of hidden / heads, a KV head for each head and a GeLU
// width of 4 x hidden stay just that.
Model model_of(const Models& models, const Case& spec);

// Leaves out those that repeat the model's own value and change nothing.
void drop_idle_overrides(const Models& models, Case& spec);

// The case with as few overrides as give it this shape.
Case reshaped(const Models& models, Case spec, const Model& shape);

}  // namespace layerbench
