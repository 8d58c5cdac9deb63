// The vendors' matrix and dot-product functions in plain OpenCL C. They follow the vendors' own
// descriptions, in the vendors' terms (D[i][j] = C[i][j] + the sum of A[i][k] B[k][j]), and take
// nothing from claret's records:
//
// - Intel: the specification of cl_intel_subgroup_matrix_multiply_accumulate.
// - AMD: the layouts that its matrix instruction calculator gives.
// - Arm: the diagrams in its Compute Library's mat_mul_mmul.cl and mat_mul_quantized_mmul.cl.
// - Qualcomm: the way that other engines call it, with signed bytes first.
//
// Work-items see each other's operands through `board`, which the test passes to each unit's function.

#define __GFX9__
#define __GFX11__
#define __GFX12__
#define __gfx90a__
#define __gfx942__
#define OVERLOADED __attribute__((overloadable))

// Halves are passed as their bits.
#undef as_half2
#undef as_half4
#undef as_half8
#undef as_half16
#define as_half2 as_ushort2
#define as_half4 as_ushort4
#define as_half8 as_ushort8
#define as_half16 as_ushort16

typedef enum { HALF, SIGNED, UNSIGNED } Kind;
typedef enum { XMX, GFX11, GFX12, CDNA, MALI } Design;
typedef struct { Design design; int lanes; int depth; Kind a; Kind b; } Instruction;

float from_half(ushort bits) { return vload_half(0, (const half *)&bits); }

// The lane and the element that hold A[i][k].
int2 place_in_a(Instruction it, int i, int k, int own_lane) {
    switch (it.design) {
    case XMX: {
        int per_lane = it.depth / it.lanes;
        return (int2)(k / per_lane, i * per_lane + k % per_lane);
    }
    case GFX11: return (int2)(own_lane / 16 * 16 + i, k);
    case GFX12:
        return it.a == HALF ? (int2)(16 * (k / 4 % 2) + i, 4 * (k / 8) + k % 4)
                            : (int2)(16 * (k / 8) + i, k % 8);
    case CDNA: return (int2)(16 * (k / (it.depth / 4)) + i, k % (it.depth / 4));
    case MALI: return (int2)(4 * i + k / (it.depth / 4), k % (it.depth / 4));
    }
}

// The same for B[k][j].
int2 place_in_b(Instruction it, int k, int j, int own_lane) {
    switch (it.design) {
    case XMX: return (int2)(j, k);
    case MALI: return (int2)(4 * (k / (it.depth / 4)) + j, k % (it.depth / 4));
    default: return place_in_a(it, j, k, own_lane);
    }
}

// The i and j of a lane's element of D.
int2 position_in_d(Instruction it, int lane, int element) {
    switch (it.design) {
    case XMX: return (int2)(element, lane);
    case GFX11: return (int2)(2 * element + lane / 16, lane % 16);
    case GFX12: return (int2)(8 * (lane / 16) + element, lane % 16);
    case CDNA: return (int2)(4 * (lane / 16) + element, lane % 16);
    case MALI: return (int2)(lane / 4, lane % 4);
    }
}

// Each work-item has 32 bytes of the board for A, and 32 for B.
float operand(local uchar *board, int first_item, int2 place, int offset, Kind kind) {
    local uchar *bytes = board + 64 * (first_item + place.x) + offset;
    if (kind == HALF) return from_half(bytes[2 * place.y] | bytes[2 * place.y + 1] << 8);
    return kind == SIGNED ? (char)bytes[place.y] : bytes[place.y];
}

// This work-item's elements of A·B. The test's numbers are small, so floats hold them exactly.
float8 product(local uchar *board, Instruction it, int count, const uchar *a, int a_bytes,
               const uchar *b, int b_bytes) {
    int item = get_local_id(0);
    int lane = item % it.lanes;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int at = 0; at < a_bytes; at++) board[64 * item + at] = a[at];
    for (int at = 0; at < b_bytes; at++) board[64 * item + 32 + at] = b[at];
    barrier(CLK_LOCAL_MEM_FENCE);
    float sums[8] = {0};
    for (int element = 0; element < count; element++) {
        int2 d = position_in_d(it, lane, element);
        for (int k = 0; k < it.depth; k++) {
            sums[element] += operand(board, item - lane, place_in_a(it, d.x, k, lane), 0, it.a)
                           * operand(board, item - lane, place_in_b(it, k, d.y, lane), 32, it.b);
        }
    }
    return vload8(0, sums);
}

#define PRODUCT(count, a, b, ...) ({ \
    __auto_type own_a = a; \
    __auto_type own_b = b; \
    product(board, (Instruction){__VA_ARGS__}, count, (const uchar *)&own_a, sizeof own_a, \
            (const uchar *)&own_b, sizeof own_b); \
})
#define SIGN(is_signed) (is_signed ? SIGNED : UNSIGNED)

// A is 32 bits for each of 8 rows in a sub-group of 8, and 16 bits in one of 16.
#define XMX_LANES(a) (256 / (int)sizeof(a))
#define intel_sub_group_f16_f16_matrix_mad_k16(a, b, c) \
    c + PRODUCT(8, a, b, XMX, XMX_LANES(a), 16, HALF, HALF)
#define intel_sub_group_i8_u8_matrix_mad_k32(a, b, c) \
    c + convert_int8(PRODUCT(8, a, b, XMX, XMX_LANES(a), 32, SIGNED, UNSIGNED))

#define __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(a, b, c) \
    c + PRODUCT(8, a, b, GFX11, 32, 16, HALF, HALF)
#define __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32(a_sign, a, b_sign, b, c, clamp) \
    c + convert_int8(PRODUCT(8, a, b, GFX11, 32, 16, SIGN(a_sign), SIGN(b_sign)))
#define __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(a, b, c) \
    c + PRODUCT(8, a, b, GFX12, 32, 16, HALF, HALF)
#define __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32_gfx12(a_sign, a, b_sign, b, c, clamp) \
    c + convert_int8(PRODUCT(8, a, b, GFX12, 32, 16, SIGN(a_sign), SIGN(b_sign)))
#define __builtin_amdgcn_mfma_f32_16x16x16f16(a, b, c, ...) \
    c + PRODUCT(4, a, b, CDNA, 64, 16, HALF, HALF).lo
#define __builtin_amdgcn_mfma_i32_16x16x16i8(a, b, c, ...) \
    c + convert_int4(PRODUCT(4, a, b, CDNA, 64, 16, SIGNED, SIGNED).lo)
#define __builtin_amdgcn_mfma_i32_16x16x32_i8(a, b, c, ...) \
    c + convert_int4(PRODUCT(4, a, b, CDNA, 64, 32, SIGNED, SIGNED).lo)

OVERLOADED float on_mali(local uchar *board, ushort a, ushort b, float c) {
    return c + PRODUCT(1, a, b, MALI, 16, 4, HALF, HALF).s0;
}
OVERLOADED int on_mali(local uchar *board, char4 a, char4 b, int c) {
    return c + (int)PRODUCT(1, a, b, MALI, 16, 16, SIGNED, SIGNED).s0;
}
#define arm_matrix_multiply(a, b, c) on_mali(board, a, b, c)

int dot_of(int4 a, int4 b) { return a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w; }
#define SIGNED_BYTES(word) convert_int4(as_char4(word))
#define UNSIGNED_BYTES(word) convert_int4(as_uchar4(word))

#define __builtin_amdgcn_fdot2(a, b, c, clamp) \
    c + from_half((a).x) * from_half((b).x) + from_half((a).y) * from_half((b).y)
#define __builtin_amdgcn_sdot4(a, b, c, clamp) c + dot_of(SIGNED_BYTES(a), SIGNED_BYTES(b))
#define dot_4x8packed_us_int(a, b) dot_of(UNSIGNED_BYTES(a), SIGNED_BYTES(b))
#define arm_dot_acc(a, b, c) c + dot_of(convert_int4(a), convert_int4(b))
#define qcom_dot8_acc(a, b, c) add_sat(c, dot_of(SIGNED_BYTES(a), UNSIGNED_BYTES(b)))
