#include "bench/layer/block_config.h"

#include <cmath>

namespace layerbench {
namespace {

// Where a config has no `layer_types`.
std::vector<bool> implied_windows(const Fields& fields, const std::string& type, const Model& model) {
  const Index first_qwen_layers = fields.size({"max_window_layers"}, 0).value_or(28);
  const Index period = type == "gemma3_text" ? fields.size({"sliding_window_pattern"}).value_or(6) : 2;
  std::vector<bool> windowed;
  for (Index layer = 0; layer < model.layers; ++layer) {
    if (type == "qwen2" || type == "qwen3") {
      windowed.push_back(layer >= first_qwen_layers);
    } else if (type == "qwen2_moe") {
      windowed.push_back(layer % 2 == 0 && layer < first_qwen_layers);
    } else {
      windowed.push_back(!(type.starts_with("gemma") || type == "gpt_oss") || (layer + 1) % period != 0);
    }
  }
  return windowed;
}

void read_windows(const Fields& fields, const std::string& type, Model& model) {
  RealBlock& block = model.block;
  const bool may_have_one = type.starts_with("qwen") ? fields.flag({"use_sliding_window"}).value_or(false)
                                                     : block.window > 0 || type == "mixtral" || type == "phi3";
  const bool has_one = may_have_one && !fields.is_null({"sliding_window"});
  block.window = has_one ? fields.size({"sliding_window"}, 0).value_or(block.window) : 0;
  if (block.window == 0) return;
  for (const std::string& kind : fields.texts("layer_types")) block.windowed.push_back(kind == "sliding_attention");
  if (block.windowed.empty()) block.windowed = implied_windows(fields, type, model);
}

void read_biases(const Fields& fields, const std::string& type, RealBlock& block) {
  if (type == "qwen2" || type == "qwen2_moe") {
    block.qkv_bias = fields.flag({"qkv_bias"}).value_or(true);
  } else if (type == "mpt") {
    block.qkv_bias = block.output_bias = !fields.flag({"no_bias"}).value_or(true);
  } else if (type != "deepseek_v3") {
    const char* field = type == "falcon" ? "bias" : type == "opt" ? "enable_bias" : "attention_bias";
    block.qkv_bias = block.output_bias = fields.flag({field}).value_or(block.qkv_bias);
  }
}

// YaRN sharpens DeepSeek's scores. In other models it changes only the angles.
double yarn_gain(const Fields& fields) {
  const double factor = fields.real({"rope_scaling.factor", "rope_parameters.factor"}).value_or(1);
  const double weight = fields.real({"rope_scaling.mscale_all_dim", "rope_parameters.mscale_all_dim"}).value_or(0);
  return std::pow(1 + 0.1 * weight * std::log(std::max(factor, 1.0)), 2);
}

}  // namespace

void read_real_block(const Fields& fields, const std::string& type, Model& model) {
  RealBlock& block = model.block;
  read_windows(fields, type, model);
  read_biases(fields, type, block);
  if (type == "gpt_neox" || type.starts_with("phi")) {
    const Strings spellings{"rotary_pct", "partial_rotary_factor", "rope_parameters.partial_rotary_factor"};
    block.rotary = fields.real(spellings, 1).value_or(block.rotary);
  }
  if (type == "falcon" && fields.flag({"alibi"}).value_or(false)) block.rotary = 0;
  if (block.score_scalar > 0)
    block.score_scalar = fields.number({"query_pre_attn_scalar"}).value_or(block.score_scalar);
  if (block.softcap > 0) {
    const Strings cap{"attn_logit_softcapping"};
    block.softcap = fields.is_null(cap) ? 0 : fields.real(cap, 1024).value_or(block.softcap);
  }
  if (model.is_latent()) block.score_gain = yarn_gain(fields);
}

}  // namespace layerbench
