// CuPy's complex numbers take only these macros from Thrust, whose own header needs NVIDIA's compiler.
#pragma once

#define THRUST_NS_QUALIFIER ::thrust
#define THRUST_NAMESPACE_BEGIN namespace thrust {
#define THRUST_NAMESPACE_END }
