#include "ascend/model/arithmetic.hpp"

#include "cpu/engine/launch.hpp"

namespace cubemm::cube {

namespace {

/// Adds a matrix, or one row to every row. Integers wrap, as in the hardware.
template <class T>
void add_as(const ScratchMatrix& sums, const ScratchMatrix& addend) {
  const std::span<T> to = sums.elements<T>();
  const std::span<T> from = addend.elements<T>();
  for (size_t first = 0; first < to.size(); first += from.size()) {
    for (size_t i = 0; i < from.size(); ++i) to[first + i] += from[i];
  }
}

void add(const ScratchMatrix& sums, const ScratchMatrix& addend) {
  (sums.matrix().type == DType::kInt32 ? add_as<uint32_t> : add_as<float>)(sums, addend);
}

/// On the calling thread: the cores are what runs in parallel.
void run(const Product& product) {
  const cpu::Machine machine({.threads = 1});
  cpu::launch({&product, 1}, cpu::plan_groups({&product, 1}, std::nullopt, machine), machine);
}

}  // namespace

void Arithmetic::mmad(const TensorProduct& product, bool hf32) {
  sums_.reshape(product.c.type, product.m(), product.n());
  run({a_.assign(product.a, hf32), b_.assign(product.b, hf32), {}, sums_.view()});
  if (product.accumulates || !product.bias.empty()) {
    addend_.assign(product.accumulates ? product.c : product.bias);
    add(sums_, addend_);
  }
  copy_matrix(product.c, sums_.matrix());
}

void Arithmetic::fixpipe(const Matrix& to, const Matrix& sums, const FixpipeParams& params) {
  sums_.assign(sums);
  if (params.atomicAdd) {
    addend_.assign(to, sums.type);
    add(sums_, addend_);
  }
  if (params.activation != Activation::kNone) {
    // A product over no K at all leaves just the epilogue.
    const View out = sums_.view();
    const DType type = out.type == DType::kInt32 ? DType::kInt8 : DType::kFloat32;
    run({view(out.data, type, 1, out.rows, 0),
         view(out.data, type, 1, out.cols, 0),
         {},
         out,
         {params.activation, 1, 1}});
  }
  convert_matrix(to, sums_.matrix());
}

}  // namespace cubemm::cube
