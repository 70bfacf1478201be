// Where the plug-in keeps tensors.
//
// A device has one buffer type, for both weights and activations. Activations must be in host
// buffers, or ggml copies them at every change of back end. Packed weights must not be, or ggml
// reads files straight into them. So the device's type is a host type, whose allocation for a list
// of tensors, which is how weights come, gives a buffer of a second type that is not.
#pragma once

#include <ggml-backend.h>

#include <cubemm/cubemm.hpp>

namespace cubemm::ggml {

ggml_backend_buffer_type_t device_buffer_type(ggml_backend_dev_t device);

/// Whether this is the second type.
bool holds_packed_weights(ggml_backend_buffer_type_t type);

/// Whether the tensor's bytes, or those that it is a view of, are not in ggml's order.
bool is_packed(const ggml_tensor& tensor);

/// All matrices of contiguous weights that are no view.
Operand weights_of(const ggml_tensor& tensor);

}  // namespace cubemm::ggml
