// A layer's chains with their communication.
#include "tests/support/layers.h"

namespace layerbench::layer_tests {
namespace {

using device_tests::on_cuda;
using testing::HasSubstr;

const std::string kTypes = "/dtype:fp32,fp16,bf16";

int world_size() { return device_tests::harness().ranks.world().size(); }

class OverlapInLayer : public testing::Test {
 protected:
  void SetUp() override {
    if (world_size() == 1) GTEST_SKIP() << "needs mpirun";
  }

  static std::string shape() { return "/batch:2/seq:6/hidden:24/heads:12/ffn:24/vocab:37"; }
};

TEST_F(OverlapInLayer, ShardsSumToTheUnshardedLayerWithEveryComm) {
  const std::string how = kTypes + (on_cuda() ? "/launch:stream,graph" : "");
  expect_right("model:gpt2,llama2-7b/part:all,logits/kv_heads:1,12/comm:all_reduce,sequence_parallel,fused" + shape() +
               how);
  expect_right("model:shared/part:FFN/comm:all_reduce,sequence_parallel" + shape());
  expect_right("model:gpt2/part:MHA_qkv,MHA_proj,FFN_norm/comm:fused" + shape());
  if (world_size() == 4) expect_right("model:gpt2/part:all/comm:sequence_parallel,fused/tp:2/stride:1,2" + shape());
}

TEST_F(OverlapInLayer, FusedShardsSumToTheUnshardedModel) {
  for (const char* keys :
       {"gpt2/part:model/comm:sequence_parallel", "gpt2/part:model/pass:decode/comm:all_reduce/dtype:bf16",
        "real/part:model/kv_heads:1/pass:decode/comm:fused", "real/part:all/kv_heads:12/comm:all_reduce",
        "latent/part:MHA/kv_heads:12/pass:forward,decode/comm:sequence_parallel"}) {
    expect_right("batch:12/seq:2/hidden:24/heads:12/head_dim:8/ffn:24/vocab:37/layers:1/attention:fused/model:" +
                 std::string(keys));
  }
}

TEST_F(OverlapInLayer, AChainThatLeavesOutAReductionFails) {
  EXPECT_THAT(failure_of("model:gpt2/comm:all_reduce/dtype:bf16" + shape(), "FFN_down",
                         [](LayerShard& shard, LayerTensors&) { shard.comm = Comm::none; }),
              HasSubstr("wrong result: FFN_residual.y"));
}

}  // namespace
}  // namespace layerbench::layer_tests
