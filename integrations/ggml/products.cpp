#include "products.hpp"

#include <ggml-backend-impl.h>
#include <ggml-impl.h>

#include <algorithm>
#include <cstring>
#include <numeric>

#include "buffers.hpp"
#include "settings.hpp"
#include "tensors.hpp"

namespace cubemm::ggml {

namespace {

/// As opposed to the KV cache or another node's result.
bool is_weight(const ggml_tensor& tensor) {
  return tensor.op == GGML_OP_NONE && tensor.view_src == nullptr &&
         (tensor.flags & GGML_TENSOR_FLAG_INPUT) == 0 && ggml_is_contiguous(&tensor);
}

/// The scheduler only offloads what would otherwise run on the CPU back end.
bool is_wanted_by_a_gpu(const ggml_tensor& node) {
  return is_in_host_memory(*node.src[0]) &&
         std::ranges::any_of(gpus(), [&](ggml_backend_dev_t gpu) {
           return ggml_backend_dev_supports_op(gpu, &node) &&
                  ggml_backend_dev_offload_op(gpu, &node);
         });
}

/// Blocks that are read in place must be transposed for the kernels, which takes two rows for each
/// expert to repay, or four for one matrix. With fewer, ggml's own dot products are faster.
bool is_too_small_in_place(const ggml_tensor& node) {
  const ggml_tensor& w = *node.src[0];
  return w.buffer != nullptr && is_in_host_memory(w) && ggml_is_quantized(w.type) &&
         ggml_nrows(&node) < std::max<int64_t>(2 * w.ne[2] * w.ne[3], 4);
}

/// The matrix at `index` of axes 2 and 3.
View matrix_at(const ggml_tensor& tensor, int64_t index) {
  View matrix = matrix_of(tensor);
  matrix.data += index % tensor.ne[2] * tensor.nb[2] + index / tensor.ne[2] * tensor.nb[3];
  return matrix;
}

void multiply(const ggml_tensor& node, const Context& context) {
  const ggml_tensor& w = *node.src[0];
  const ggml_tensor& x = *node.src[1];
  const Operand weights = weights_of(w);
  const LinearOptions options{.activations = rounding_of(node)};
  if (weights.groups() == 1 && ggml_is_contiguous(&x) && ggml_is_contiguous(&node)) {
    const auto all_rows = [](const ggml_tensor& tensor) {
      return view(static_cast<uint8_t*>(tensor.data), *type_of(tensor), 1, ggml_nrows(&tensor),
                  tensor.ne[0]);
    };
    return linear(all_rows(x), weights, all_rows(node), options, context);
  }
  // Along axes 2 and 3, each of the weights serves an equal run of x's matrices.
  std::vector<LinearGroup> groups;
  for (int64_t index = 0; index < x.ne[2] * x.ne[3]; ++index) {
    const int64_t inner = index % x.ne[2] / (x.ne[2] / w.ne[2]);
    const int64_t outer = index / x.ne[2] / (x.ne[3] / w.ne[3]);
    groups.push_back(
        {matrix_at(x, index), weights.group(outer * w.ne[2] + inner), matrix_at(node, index)});
  }
  grouped_linear(groups, options.activations, context);
}

/// The rows of a tensor with three axes, as some of the rows of one matrix.
class RowNumbers {
 public:
  explicit RowNumbers(const ggml_tensor& tensor)
      : tensor_(tensor), stride_(std::max<size_t>(std::gcd(tensor.nb[1], tensor.nb[2]), 1)) {}

  /// A tensor with fewer rows than slots repeats them.
  int64_t of(int64_t token, int64_t slot) const {
    return static_cast<int64_t>((token * tensor_.nb[2] + slot % tensor_.ne[1] * tensor_.nb[1]) /
                                stride_);
  }

  View matrix() const {
    View all = matrix_of(tensor_);
    all.rows = of(tensor_.ne[2] - 1, tensor_.ne[1] - 1) + 1;
    all.row_stride = static_cast<int64_t>(stride_);
    return all;
  }

 private:
  const ggml_tensor& tensor_;
  size_t stride_;
};

void multiply_by_id(const ggml_tensor& node, const Context& context) {
  const Operand weights = weights_of(*node.src[0]);
  const int64_t top_k = node.src[2]->ne[0];
  const std::vector<int64_t> ids = expert_ids(*node.src[2], weights.groups());
  // A counting sort. Skipped slots come last, past the last group, where rows are zero.
  std::vector<int64_t> ends(weights.groups() + 2);
  for (const int64_t id : ids) ++ends[id + 1];
  std::partial_sum(ends.begin(), ends.end(), ends.begin());
  const RowNumbers x(*node.src[1]);
  const RowNumbers out(node);
  std::vector<int64_t> gather(ids.size());
  std::vector<int64_t> scatter(ids.size());
  for (int64_t slot = 0; slot < std::ssize(ids); ++slot) {
    const int64_t place = ends[ids[slot]]++;
    gather[place] = x.of(slot / top_k, slot % top_k);
    scatter[place] = out.of(slot / top_k, slot % top_k);
  }
  ends.resize(weights.groups());
  grouped_linear(x.matrix(), weights, ends, out.matrix(),
                 {.activations = rounding_of(node), .gather = gather, .scatter = scatter}, context);
}

}  // namespace

bool takes_product(const ggml_tensor& node) {
  const ggml_tensor& w = *node.src[0];
  const ggml_tensor& x = *node.src[1];
  if (!type_of(w) || !is_weight(w) || w.ne[0] > kMaxK) return false;
  if (!holds_floats(x) || node.type != GGML_TYPE_F32) return false;
  // ggml has a fast transform for a Hadamard matrix.
  if (node.op == GGML_OP_MUL_MAT && ggml_get_op_params_i32(&node, 1) != GGML_HINT_NONE)
    return false;
  return !is_too_small_in_place(node) && !is_wanted_by_a_gpu(node);
}

std::optional<DType> rounding_of(const ggml_tensor& node) {
  const ggml_prec least = ggml_prec_get_src(&node, 1);
  const bool is_allowed = least == GGML_PREC_UNDEFINED || least >= GGML_PREC_Q8;
  if (is_allowed && ggml_is_quantized(node.src[0]->type) && Settings::get().rounds_activations) {
    return DType::kInt8;
  }
  return std::nullopt;
}

std::vector<int64_t> expert_ids(const ggml_tensor& ids, int64_t experts) {
  constexpr int32_t kSkipped = -1;
  std::vector<int64_t> values;
  values.reserve(ggml_nelements(&ids));
  for (int64_t token = 0; token < ids.ne[1]; ++token) {
    for (int64_t slot = 0; slot < ids.ne[0]; ++slot) {
      int32_t id = 0;
      std::memcpy(&id, static_cast<uint8_t*>(ids.data) + token * ids.nb[1] + slot * ids.nb[0],
                  sizeof id);
      if (id < kSkipped || id >= experts) {
        fail("token ", token, " chose expert ", id, "; expected -1 to ", experts - 1);
      }
      values.push_back(id == kSkipped ? experts : id);
    }
  }
  return values;
}

void compute_product(const ggml_tensor& node, const Context& context) {
  node.op == GGML_OP_MUL_MAT ? multiply(node, context) : multiply_by_id(node, context);
}

}  // namespace cubemm::ggml
