#include "bench/layer/layer.h"

#include <memory>

#include "bench/layer/end_to_end.h"
#include "bench/layer/overrides.h"
#include "bench/layer/parts.h"
#include "bench/registry.h"
#include "common/base/program_name.h"
#include "common/cases/mesh.h"

namespace layerbench {
namespace {

void build(const LayerShard& shard, std::span<const Part> parts, Workload& w) {
  LayerTensors tensors;
  for (const Part& part : parts) {
    if (part.is_in(shard.model)) part.add(w.in_part(std::string(part.name)), shard, tensors);
  }
  if (parts.size() > 1) check_end_to_end(w, shard, tensors);
  if (!parts.front().is_in(shard.model)) w.skip("the model has no attention dropout");
  if (shard.comm != Comm::none && shard.tp() == 1)
    w.skip("a comm needs tp of at least 2, as with: mpirun -n 2 " + program_name() + " ...");
}

std::vector<Key> keys(const Models& models, const Strings& by_default) {
  Key model = choice_key("model", {}, "One from --model, or built in");
  for (const Model& known : models) model.choices.push_back(known.name);
  if (!by_default.empty()) model = std::move(model).or_default(join(by_default, ","));
  Key part = choice_key("part", {}, "A part, or the chain of a block's parts or of all").or_all();
  for (const Part& known : all_parts()) part.choices.emplace_back(known.name);
  part.choices.insert(part.choices.end(), {"MHA", "FFN", "all"});

  std::vector<Key> keys{model, part, size_key("batch", "Sequences").or_default("1"),
                        size_key("seq", "Tokens in each").or_default("128", "2048")};
  for (const Override& override : kOverrides)
    keys.push_back(size_key(override.key, std::string("Overrides the model's ") + override.meaning).optional());
  keys.insert(keys.end(),
              {choice_key("attention", {"unfused"}, "How attention is computed").as_option("unfused"),
               choice_key("comm", {"none", "all_reduce", "sequence_parallel", "fused"},
                          "The tensor-parallel communication; without any, one device does one rank's share")
                   .as_option("none"),
               dtype_key()});
  return keys;
}

}  // namespace

LayerShard shard_of(const Models& models, const Case& spec) {
  return {model_of(models, spec), spec.size("batch"),        spec.size("seq"),
          Mesh::of(spec).tp,      spec.choice<Comm>("comm"), spec.dtype()};
}

Family layer_family(const Models& models, const Strings& by_default) {
  const auto known = std::make_shared<const Models>(models);
  return with_mesh(
      Parallelism::tensor,
      {.name = "Layer",
       .keys = keys(models, by_default),
       .build = [known](const Case& c, Workload& w) { build(shard_of(*known, c), parts_of(c.text("part")), w); },
       .simplify = [known](Case& c) { drop_idle_overrides(*known, c); },
       .is_composite = true,
       .has_work = [known](const Case& c) { return parts_of(c.text("part")).front().is_in(model_of(*known, c)); },
       .runs_alone = [](const Case& c) { return c.choice<Comm>("comm") == Comm::none; },
       .parameters = [known](const Case& c) { return model_of(*known, c).parameters(); }});
}

namespace {

const Registrar built_in_layers(
    {.family = layer_family(built_in_models(), {}),
     .summary = "a model's layer: its parts, and their chains",
     .work = "The sum of its steps, which --describe lists",
     .example = "model:gpt2/part:FFN_up/seq:512/ffn:2K..4K+512",
     .smoke = {"model:gpt2/batch:2/seq:8/hidden:64/heads:4/vocab:101",
               "model:llama2-7b,mixtral-8x7b/part:all/batch:2/seq:8/hidden:64/heads:8/kv_heads:2/ffn:96/tp:2",
               "model:llama2-7b/part:all/batch:2/seq:8/hidden:64/heads:4/ffn:96/"
               "comm:all_reduce,sequence_parallel,fused/tp:2"},
     .smoke_on_cuda = {"model:gpt2/part:all/batch:2/seq:8/hidden:64/heads:4/launch:graph"},
     .kernels = {"model:mixtral-8x7b/part:FFN/batch:1/seq:3/hidden:64,18/heads:1/kv_heads:1/ffn:32/"
                 "dtype:fp32,fp16,bf16/cache:warm"}});

}  // namespace

}  // namespace layerbench
