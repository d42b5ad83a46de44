#include "kernels/attention.h"

namespace layerbench::kernels {

std::vector<AttentionAlgorithm> AttentionSearch::on_cuda(Stream& /*stream*/) const {
  throw Skip("attention has no kernel on CUDA");
}

}  // namespace layerbench::kernels
