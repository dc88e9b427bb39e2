#include "go_asm.h"
#include "textflag.h"

// The panel kernels keep a row of sums in four of V8 to V31, a row of B in V0 to V3, and values of A in V4 to V7.

#define ZERO(s0, s1, s2, s3) \
	VEOR s0.B16, s0.B16, s0.B16; \
	VEOR s1.B16, s1.B16, s1.B16; \
	VEOR s2.B16, s2.B16, s2.B16; \
	VEOR s3.B16, s3.B16, s3.B16

// ARGUMENTS leaves the tile in R0, a in R1, b in R2, c in R3, the depth in R4, and strides in bytes: along A in R5,
// down B in R6 and down C in R7.
#define ARGUMENTS \
	MOVD t+0(FP), R0;         \
	MOVD a+8(FP), R1;         \
	MOVD b+16(FP), R2;        \
	MOVD c+24(FP), R3;        \
	MOVD tile_depth(R0), R4;  \
	MOVD tile_aDepth(R0), R5; \
	MOVD tile_bDepth(R0), R6; \
	MOVD tile_ldc(R0), R7;    \
	LSL  $2, R5;              \
	LSL  $2, R6;              \
	LSL  $2, R7

// STEP adds the next value of a row of A, times the row of B, to that row's sums.
#define STEP(row, value, s0, s1, s2, s3) \
	VLD1R.P (row)(R5), [value.S4];  \
	VFMLA   V0.S4, value.S4, s0.S4; \
	VFMLA   V1.S4, value.S4, s1.S4; \
	VFMLA   V2.S4, value.S4, s2.S4; \
	VFMLA   V3.S4, value.S4, s3.S4

// FACTORS leaves alpha in V4, beta in V5, and in R4 a value that is zero if beta is.
#define FACTORS \
	MOVWU tile_alpha(R0), R4; \
	VDUP  R4, V4.S4;          \
	MOVWU tile_beta(R0), R4;  \
	VDUP  R4, V5.S4;          \
	LSLW  $1, R4

// WRITE sets the next row of C to alpha*sums + beta*C, without reading it if beta is zero.
#define WRITE(s0, s1, s2, s3) \
	ZERO(V0, V1, V2, V3);                           \
	VFMLA  s0.S4, V4.S4, V0.S4;                     \
	VFMLA  s1.S4, V4.S4, V1.S4;                     \
	VFMLA  s2.S4, V4.S4, V2.S4;                     \
	VFMLA  s3.S4, V4.S4, V3.S4;                     \
	CBZ    R4, 6(PC);                               \
	VLD1   (R3), [s0.S4, s1.S4, s2.S4, s3.S4];      \
	VFMLA  s0.S4, V5.S4, V0.S4;                     \
	VFMLA  s1.S4, V5.S4, V1.S4;                     \
	VFMLA  s2.S4, V5.S4, V2.S4;                     \
	VFMLA  s3.S4, V5.S4, V3.S4;                     \
	VST1.P [V0.S4, V1.S4, V2.S4, V3.S4], (R3)(R7)

// func stripNEON(t *tile, a, b, c *float32)
TEXT ·stripNEON(SB), NOSPLIT, $0-32
	ARGUMENTS
	MOVD tile_aRow(R0), R8
	ADD  R8<<2, R1, R9
	ADD  R8<<2, R9, R10
	ADD  R8<<2, R10, R11
	ADD  R8<<2, R11, R12
	ADD  R8<<2, R12, R13
	ZERO(V8, V9, V10, V11)
	ZERO(V12, V13, V14, V15)
	ZERO(V16, V17, V18, V19)
	ZERO(V20, V21, V22, V23)
	ZERO(V24, V25, V26, V27)
	ZERO(V28, V29, V30, V31)

loop:
	VLD1.P (R2)(R6), [V0.S4, V1.S4, V2.S4, V3.S4]
	STEP(R1, V4, V8, V9, V10, V11)
	STEP(R9, V5, V12, V13, V14, V15)
	STEP(R10, V6, V16, V17, V18, V19)
	STEP(R11, V7, V20, V21, V22, V23)
	STEP(R12, V4, V24, V25, V26, V27)
	STEP(R13, V5, V28, V29, V30, V31)
	SUBS $1, R4
	BNE  loop

	FACTORS
	WRITE(V8, V9, V10, V11)
	WRITE(V12, V13, V14, V15)
	WRITE(V16, V17, V18, V19)
	WRITE(V20, V21, V22, V23)
	WRITE(V24, V25, V26, V27)
	WRITE(V28, V29, V30, V31)
	RET

// func rowNEON(t *tile, a, b, c *float32)
TEXT ·rowNEON(SB), NOSPLIT, $0-32
	ARGUMENTS
	ZERO(V8, V9, V10, V11)

loop:
	VLD1.P (R2)(R6), [V0.S4, V1.S4, V2.S4, V3.S4]
	STEP(R1, V4, V8, V9, V10, V11)
	SUBS $1, R4
	BNE  loop

	FACTORS
	WRITE(V8, V9, V10, V11)
	RET

// func partialDotsNEON(sums *[4]float32, a, b *float32, n int)
TEXT ·partialDotsNEON(SB), NOSPLIT, $0-32
	MOVD sums+0(FP), R0
	MOVD a+8(FP), R1
	MOVD b+16(FP), R2
	MOVD n+24(FP), R3
	ZERO(V8, V9, V10, V11)

loop:
	VLD1.P 64(R1), [V0.S4, V1.S4, V2.S4, V3.S4]
	VLD1.P 64(R2), [V4.S4, V5.S4, V6.S4, V7.S4]
	VFMLA  V0.S4, V4.S4, V8.S4
	VFMLA  V1.S4, V5.S4, V9.S4
	VFMLA  V2.S4, V6.S4, V10.S4
	VFMLA  V3.S4, V7.S4, V11.S4
	SUBS   $16, R3
	BNE    loop

	// The assembler has no vector addition of floats, so these multiply by one.
	MOVW  $0x3f800000, R3
	VDUP  R3, V0.S4
	VFMLA V9.S4, V0.S4, V8.S4
	VFMLA V11.S4, V0.S4, V10.S4
	VFMLA V10.S4, V0.S4, V8.S4
	VST1  [V8.S4], (R0)
	RET

// The assembler lacks the instructions that are given as words.

// func widenBF16NEON(dst *float32, a *uint16, n int)
TEXT ·widenBF16NEON(SB), NOSPLIT, $0-24
	MOVD dst+0(FP), R0
	MOVD a+8(FP), R1
	MOVD n+16(FP), R2

loop:
	VLD1.P 16(R1), [V0.H8]
	WORD   $0x2e613801                // SHLL V1.4S, V0.4H, #16
	WORD   $0x6e613802                // SHLL2 V2.4S, V0.8H, #16
	VST1.P [V1.S4, V2.S4], 32(R0)
	SUBS   $8, R2
	BNE    loop
	RET

// func widenF16NEON(dst *float32, a *uint16, n int)
TEXT ·widenF16NEON(SB), NOSPLIT, $0-24
	MOVD dst+0(FP), R0
	MOVD a+8(FP), R1
	MOVD n+16(FP), R2

loop:
	VLD1.P 16(R1), [V0.H8]
	WORD   $0x0e217801                // FCVTL V1.4S, V0.4H
	WORD   $0x4e217802                // FCVTL2 V2.4S, V0.8H
	VST1.P [V1.S4, V2.S4], 32(R0)
	SUBS   $8, R2
	BNE    loop
	RET
