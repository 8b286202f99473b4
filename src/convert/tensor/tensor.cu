// Makes an RGBx frame of an image in a tensor. `mod.rs` has the same for the CPU.

enum Element { ELEMENT_U8, ELEMENT_F16, ELEMENT_BF16, ELEMENT_F32, ELEMENT_F64 };

struct TensorImage {
    const unsigned char *first;
    long long row_stride, column_stride, channel_stride;
    unsigned width, height;
    unsigned element;
};

// Infinities and NaN become large numbers, which are clamped, except that NaN has to give black.
__device__ inline float from_half(unsigned bits) {
    if ((bits & 0x7fff) > 0x7c00) return 0.0f;
    return __uint_as_float((bits & 0x8000) << 16 | (bits & 0x7fff) << 13) * 0x1p112f;
}

__device__ inline unsigned char level(const unsigned char *at, unsigned element) {
    float value;
    switch (element) {
    case ELEMENT_U8: return *at;
    case ELEMENT_F16: value = from_half(*(const unsigned short *)at); break;
    case ELEMENT_BF16: value = __uint_as_float(unsigned(*(const unsigned short *)at) << 16); break;
    case ELEMENT_F32: value = *(const float *)at; break;
    default: value = float(*(const double *)at);
    }
    return (unsigned char)(__saturatef(value) * 255.0f + 0.5f);
}

extern "C" __global__ void __launch_bounds__(256)
    tensor_to_rgbx(const TensorImage image, unsigned char *frame, unsigned long long pitch) {
    unsigned x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= image.width || y >= image.height) return;
    const unsigned char *red = image.first + y * image.row_stride + x * image.column_stride;
    ((uchar4 *)(frame + y * pitch))[x] =
        make_uchar4(level(red, image.element), level(red + image.channel_stride, image.element),
                    level(red + 2 * image.channel_stride, image.element), 255);
}
