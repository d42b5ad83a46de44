#pragma once

#include "common/base/index.h"

// The sums that MPI lacks: sums[i] += terms[i].
namespace layerbench {

// Rounded to nearest even.
void add_fp16(const void* terms, void* sums, Index count);
void add_bf16(const void* terms, void* sums, Index count);

// Wraps round, where Open MPI's own saturates on some processors.
void add_uint8(const void* terms, void* sums, Index count);

}  // namespace layerbench
