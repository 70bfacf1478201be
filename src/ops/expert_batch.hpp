// Runs one batch of tokens through an MoE layer.
#pragma once

#include "cpu/machine.hpp"
#include "ops/experts.hpp"

namespace cubemm {

struct Tokens {
  Operand x;                     // [T, H]
  std::span<const int64_t> ids;  // [T, k]
  ConstView weights;             // [T, k]
  View out;                      // [T, H]

  int64_t count() const { return x.rows(); }
  int64_t top_k() const { return weights.cols; }

  Tokens slice(int64_t first, int64_t length) const {
    return {x.slice_rows(first, length), ids.subspan(first * top_k(), length * top_k()),
            weights.slice_rows(first, length), out.slice_rows(first, length)};
  }
};

int64_t bytes_per_token(const Experts& experts, int64_t hidden, int64_t top_k);

/// Takes about `chunk_bytes` of workspace, besides that of each token.
void run_experts(const Experts& experts, const Tokens& tokens, int64_t chunk_bytes,
                 const cpu::Machine& machine);

}  // namespace cubemm
