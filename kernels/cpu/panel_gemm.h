#pragma once

#include "kernels/gemm.h"

namespace layerbench::kernels {

// An own kernel. It writes the output once, where oneDNN's sgemm clears the output and then adds to it.
bool suits_panels(const GemmShape& shape);
bool panels_beat_sgemm(const GemmShape& shape);
GemmAlgorithm panel_gemm(const GemmShape& shape);

}  // namespace layerbench::kernels
