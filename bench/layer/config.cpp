#include "bench/layer/config.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <filesystem>

#include "bench/layer/architectures.h"
#include "bench/layer/block_config.h"
#include "bench/layer/fields.h"
#include "bench/layer/naming.h"

namespace layerbench {
namespace {

namespace fs = std::filesystem;

const Strings kHidden{"hidden_size", "n_embd", "n_embed", "d_model"};
const Strings kHeads{"num_attention_heads", "n_head", "n_heads"};
const Strings kKvHeads{"num_key_value_heads", "num_kv_heads", "n_head_kv"};
const Strings kFfn{"intermediate_size", "n_inner", "ffn_dim", "ffn_hidden_size", "ffn_config.ffn_hidden_size"};
const Strings kLayers{"num_hidden_layers", "n_layer", "n_layers"};
const Strings kVocab{"vocab_size"};

const Architecture& architecture_of(const Fields& fields, const std::optional<std::string>& type) {
  Strings known;
  for (const Architecture& architecture : architectures()) {
    if (type && std::count(architecture.types.begin(), architecture.types.end(), *type) > 0) return architecture;
    known.push_back(architecture.types.front());
  }
  std::string overrides;
  for (const auto& [key, spellings] : std::vector<std::pair<const char*, Strings>>{{"hidden", kHidden},
                                                                                   {"heads", kHeads},
                                                                                   {"kv_heads", kKvHeads},
                                                                                   {"head_dim", {"head_dim"}},
                                                                                   {"ffn", kFfn},
                                                                                   {"vocab", kVocab},
                                                                                   {"layers", kLayers}}) {
    std::string value = "N";
    try {
      if (const std::optional<Index> size = fields.size(spellings)) value = std::to_string(*size);
    } catch (const UsageError&) {  // it may mean something else there
    }
    overrides += fmt::format("/{}:{}", key, value);
  }
  fields.refuse(
      fmt::format("{}. Give its shape as overrides of a built-in model with the same kind of layer (llama2-7b for "
                  "RMSNorm and a gated FFN, gpt2 for LayerNorm and GeLU), and experts and top_k if it has them: "
                  "--model=llama2-7b --case=Layer{}. Known types: {}",
                  type ? fmt::format("model_type {} is unknown", quote(*type)) : "model_type is missing", overrides,
                  join(known, ", ")));
}

class Reader {
 public:
  Reader(const Fields& fields, const Architecture& architecture)
      : fields_(fields), architecture_(architecture), model_(architecture.defaults) {}

  Config read(bool is_nested) {
    read_widths(is_nested);
    read_heads();
    if (model_.experts > 1) read_experts();
    if (type() == "deepseek_v3") read_latent_attention();
    read_the_rest();
    read_real_block(fields_, type(), model_);
    note_differences();
    return {model_, notes_};
  }

 private:
  const std::string& type() const { return architecture_.types.front(); }

  // Leaves the default if the field is absent, and notes that unless the default is a rule.
  bool take(Index& dimension, const Strings& spellings, Index least = 1) {
    const std::optional<Index> given = fields_.size(spellings, least);
    if (given) {
      dimension = *given;
    } else if (const std::optional<std::string> hint = fields_.misspelling_of(spellings)) {
      fields_.refuse("it lacks " + *hint);
    } else if (dimension > 0) {
      defaulted_.push_back(fmt::format("{} {}", spellings.front(), dimension));
    }
    return given.has_value();
  }

  // A nested config is saved as its differences from the defaults. A whole one that has other widths than the default
  // model's and lacks one of them has lost it.
  void read_widths(bool is_nested) {
    const Model& defaults = architecture_.defaults;
    Index& width = defaults.dense_ffn > 0 ? model_.dense_ffn : model_.ffn;
    std::string missing;
    if (!take(width, kFfn) && width > 0) missing = type() == "opt" ? "ffn_dim" : kFfn.front();
    if (!take(model_.heads, kHeads)) missing = join(kHeads, " or ");
    if (!take(model_.hidden, kHidden)) missing = join(kHidden, " or ");
    if (!is_nested && !missing.empty() && model_ != defaults) {
      fields_.refuse(fmt::format("it lacks {}, and its other widths are not those of the default {}", missing, type()));
    }
    if (model_.ffn == 0) {
      const double ratio = fields_.number({"expansion_ratio"}).value_or(4);
      model_.ffn = std::max<Index>(1, std::llround(ratio * static_cast<double>(model_.hidden)));
    }
    take(model_.vocab, kVocab);
    take(model_.layers, kLayers);
  }

  void read_heads() {
    if (fields_.is_null(kKvHeads)) model_.kv_heads = 0;
    if (fields_.is_null({"head_dim"})) model_.head_dim = 0;
    take(model_.kv_heads, kKvHeads);
    take(model_.head_dim, {type() == "deepseek_v3" ? "v_head_dim" : "head_dim"});
    if (type() == "falcon" && !fields_.flag({"new_decoder_architecture"}).value_or(false) &&
        !fields_.size({"n_head_kv"})) {
      model_.kv_heads = fields_.flag({"multi_query"}).value_or(true) ? 1 : 0;
    }
    if (const std::optional<std::string> kind = fields_.text({"attn_config.attn_type"});
        kind && kind != "multihead_attention") {
      model_.kv_heads = kind == "multiquery_attention" ? 1 : fields_.size({"attn_config.kv_n_heads"}).value_or(1);
    }
    if (model_.kv_heads == 0) model_.kv_heads = model_.heads;
    if (model_.heads % model_.kv_heads != 0) {
      fields_.refuse(fmt::format("{} {} doesn't divide the {} heads", kKvHeads.front(), model_.kv_heads, model_.heads));
    }
    if (model_.head_dim > 0) return;
    if (model_.hidden % model_.heads != 0) {
      fields_.refuse(fmt::format("{} {} doesn't divide {} {}, and there is no head_dim", kHeads.front(), model_.heads,
                                 kHidden.front(), model_.hidden));
    }
    model_.head_dim = model_.hidden / model_.heads;
  }

  void read_experts() {
    take(model_.experts, {"num_local_experts", "num_experts", "n_routed_experts"});
    take(model_.top_k, {"num_experts_per_tok", "experts_per_token"});
    if (model_.top_k > model_.experts) {
      fields_.refuse(fmt::format("num_experts_per_tok {} is more than the {} experts", model_.top_k, model_.experts));
    }
    if (model_.dense_ffn == 0) return;
    take(model_.ffn, {"moe_intermediate_size"});
    if (type() == "deepseek_v3") {
      Index shared = fields_.is_null({"n_shared_experts"}) ? 0 : 1;
      take(shared, {"n_shared_experts"}, 0);
      model_.shared_ffn = shared * model_.ffn;
      take(model_.dense_layers, {"first_k_dense_replace"}, 0);
      return;
    }
    take(model_.shared_ffn, {"shared_expert_intermediate_size"}, 0);
    const Index step = fields_.size({"decoder_sparse_step"}).value_or(1);
    model_.dense_layers = model_.layers - model_.layers / step;
    for (const double layer : fields_.numbers("mlp_only_layers")) {
      if (std::fmod(layer + 1, step) == 0) ++model_.dense_layers;
    }
  }

  void read_latent_attention() {
    const Index query_rank = fields_.is_null({"q_lora_rank"}) ? 0 : fields_.size({"q_lora_rank"}).value_or(1536);
    const Index kv_rank = fields_.size({"kv_lora_rank"}).value_or(512);
    const Index plain = fields_.size({"qk_nope_head_dim"}).value_or(128);
    const Index rotary = fields_.size({"qk_rope_head_dim"}).value_or(64);
    const Model& m = model_;
    model_.latent_weights =
        sum({m.hidden * (query_rank + kv_rank + rotary),
             product({query_rank > 0 ? query_rank : m.hidden, m.heads, plain + rotary}),
             product({kv_rank, m.heads, plain + m.head_dim}), product({m.heads, m.head_dim, m.hidden})});
    model_.block = {.query_rank = query_rank, .kv_rank = kv_rank, .plain_dim = plain, .rotary_dim = rotary};
    notes_.emplace_back("its latent attention needs attention:fused; the unfused MHA_qkv to MHA_proj are skipped");
  }

  void read_the_rest() {
    model_.attention_dropout =
        fields_
            .probability({"attention_dropout", "attn_pdrop", "attention_probs_dropout_prob", "attn_config.attn_pdrop"})
            .value_or(model_.attention_dropout);
    model_.residual_dropout = fields_.probability({"hidden_dropout", "resid_pdrop", "hidden_dropout_prob", "dropout"})
                                  .value_or(model_.residual_dropout);
    model_.tied = fields_.flag({"tie_word_embeddings"}).value_or(model_.tied);
    if (model_.positions > 0) {
      model_.positions = fields_.size({"n_positions", "max_position_embeddings"}).value_or(model_.positions);
    }
    if (const std::optional<Index> width = fields_.size({"word_embed_proj_dim"}); width && width != model_.hidden) {
      model_.embedding = *width;
    }
    if (fields_.text({"ffn_config.ffn_type"}) == "mptglu") model_.activation = Model::Activation::swiglu;
  }

  void note_differences() {
    if (!defaulted_.empty()) {
      notes_.insert(notes_.begin(),
                    fmt::format("not in the file, and so {}'s defaults: {}", type(), join(defaulted_, ", ")));
    }
    const std::string activation =
        fields_.text({"hidden_activation", "hidden_act", "activation_function", "activation"})
            .value_or(architecture_.activation);
    if (model_.is_gated() ? activation != "silu" && activation != "swish" : !activation.starts_with("gelu")) {
      notes_.push_back(fmt::format("its {}activation {} is timed as {}", model_.is_gated() ? "gated " : "",
                                   quote(activation), model_.is_gated() ? "SwiGLU" : "GeLU"));
    }
    if (model_.dense_layers > 0) {
      notes_.push_back(fmt::format("{} of its layers have a dense FFN of {}, which layer:dense times",
                                   model_.dense_layers, model_.dense_ffn));
    }
    if (!architecture_.left_out.empty()) notes_.push_back("not modelled: " + architecture_.left_out);
  }

  const Fields& fields_;
  const Architecture& architecture_;
  Model model_;
  Strings defaulted_;
  Strings notes_;
};

}  // namespace

Config read_config(const std::string& path) {
  std::error_code ignored;
  const fs::path file = fs::is_directory(path, ignored) ? fs::path(path) / "config.json" : fs::path(path);
  Fields fields(file);
  std::optional<std::string> type = fields.text({"model_type"});
  const bool is_nested = fields.enter("text_config");
  if (const std::optional<std::string> inner = fields.text({"model_type"})) type = inner;

  Config config = Reader(fields, architecture_of(fields, type)).read(is_nested);
  if (is_nested) config.notes.emplace_back("only its text_config is read: the language model");
  config.model.name = name_for(config.model, file);
  config.model.suffix = suffix_for(config.model);
  return config;
}

}  // namespace layerbench
