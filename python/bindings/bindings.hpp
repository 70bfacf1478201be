#pragma once

#include <nanobind/nanobind.h>

namespace cubemm::python {

void bind_cube(nanobind::module_& module);
void bind_linear(nanobind::module_& module);
void bind_matmul(nanobind::module_& module);
void bind_moe(nanobind::module_& module);
void bind_tensors(nanobind::module_& module);

}  // namespace cubemm::python
