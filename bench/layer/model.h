#pragma once

#include <string>
#include <vector>

#include "common/base/index.h"

namespace layerbench {

struct Model {
  enum class Norm { layer, rms };
  enum class Activation { gelu, swiglu };

  std::string name;
  Index hidden = 0;
  Index heads = 0;
  Index kv_heads = 0;
  Index head_dim = 0;  // 0 where it should be hidden / heads, and that is not whole
  Index ffn = 0;       // the width after the activation; of one expert, where there are several
  Index vocab = 0;
  Index layers = 0;
  Index experts = 1;
  Index top_k = 1;

  Norm norm = Norm::rms;
  Activation activation = Activation::swiglu;
  double attention_dropout = 0;
  double residual_dropout = 0;
  bool causal = true;
  Index shared_ffn = 0;      // the width of the experts that get every token
  Index embedding = 0;       // the embeddings' width, where it is not `hidden`
  Index latent_weights = 0;  // of a layer's attention, if that is of the latent kind

  // These count only towards the parameters.
  bool tied = false;    // the logits use the embeddings' weights
  Index positions = 0;  // that have a learned embedding
  Index dense_layers = 0;
  Index dense_ffn = 0;  // of the layers that have no experts

  bool is_gated() const { return activation == Activation::swiglu; }
  Index embedding_width() const { return embedding > 0 ? embedding : hidden; }

  // All weights, but for the biases of linear layers.
  double parameters() const;

  // Its shapes in a sentence.
  std::string summary() const;

  bool operator==(const Model&) const = default;
};

using Models = std::vector<Model>;

const Models& built_in_models();

}  // namespace layerbench
