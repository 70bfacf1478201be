// ggml's tensors as the library's views. ggml lists axes from the innermost out.
#pragma once

#include <ggml-backend.h>

#include <cubemm/cubemm.hpp>
#include <optional>

namespace cubemm::ggml {

inline std::optional<DType> type_of(const ggml_tensor& tensor) {
  switch (tensor.type) {
    case GGML_TYPE_F32:
      return DType::kFloat32;
    case GGML_TYPE_F16:
      return DType::kFloat16;
    case GGML_TYPE_BF16:
      return DType::kBFloat16;
    case GGML_TYPE_Q8_0:
      return DType::kQ8_0;
    case GGML_TYPE_MXFP4:
      return DType::kGgufMxfp4;
    default:
      return std::nullopt;
  }
}

inline bool holds_floats(const ggml_tensor& tensor) {
  return is_float(type_of(tensor).value_or(DType::kInt8));
}

/// True too for one that has no memory yet.
inline bool is_in_host_memory(const ggml_tensor& tensor) {
  ggml_backend_buffer_t buffer = (tensor.view_src != nullptr ? *tensor.view_src : tensor).buffer;
  return buffer == nullptr || ggml_backend_buffer_is_host(buffer);
}

/// The tensor's first matrix, or with `row_axis` 2 the first row of each matrix.
inline View matrix_of(const ggml_tensor& tensor, int row_axis = 1) {
  const DType type = type_of(tensor).value();
  return {static_cast<uint8_t*>(tensor.data),
          type,
          1,
          tensor.ne[row_axis],
          tensor.ne[0],
          0,
          static_cast<int64_t>(tensor.nb[row_axis]),
          has_scales(type) ? 1 : static_cast<int64_t>(tensor.nb[0])};
}

/// All matrices of a contiguous tensor, as if they were stored at `data`.
template <class Byte>
BasicView<Byte> stack_of(const ggml_tensor& tensor, Byte* data) {
  return view(data, type_of(tensor).value(), tensor.ne[2] * tensor.ne[3], tensor.ne[1],
              tensor.ne[0]);
}

}  // namespace cubemm::ggml
