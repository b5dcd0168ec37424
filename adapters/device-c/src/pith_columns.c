/* The payload of a batch: readings as columns of packed steps, and their tails. */
#include "pith_forms.h"
#include "pith_internal.h"

enum { CELL_UNSIGNED, CELL_SIGNED, CELL_F32, CELL_F64 };

#define MAX_COLUMNS 127u
#define TAILS_FOLLOW 0x80u
/* Flipping this bit lets signed numbers be compared as unsigned ones. */
#define SIGN (UINT64_C(1) << 63)

/* A row is its payload's length, how much of that the columns have taken, and the payload. */
enum { LEN = 0, TAKEN = 2, PAYLOAD = PITH_READING_OVERHEAD };

typedef struct {
    pith_writer_t *out;
    uint8_t *first;
    uint8_t count;
    uint8_t columns;
} table_t;

static uint8_t *next_row(uint8_t *row)
{
    return row + PAYLOAD + pith_u16_at(row + LEN);
}

static pith_bytes_t rest_of(const uint8_t *row)
{
    size_t taken = pith_u16_at(row + TAKEN);
    pith_bytes_t rest = {row + PAYLOAD + taken, pith_u16_at(row + LEN) - taken};
    return rest;
}

static void leave(uint8_t *row, size_t left)
{
    pith_writer_t out = {row, PAYLOAD, TAKEN};
    pith_put_u16(&out, (uint16_t)(pith_u16_at(row + LEN) - left));
}

static bool take_cell(pith_bytes_t *in, unsigned kind, uint64_t *value)
{
    pith_bytes_t bytes;
    if (kind < CELL_F32) {
        if (!pith_take_varint(in, value)) return false;
        if (kind == CELL_SIGNED) *value = *value >> 1 ^ (0 - (*value & 1));
        return true;
    }
    if (!pith_take(in, kind == CELL_F32 ? 4 : 8, &bytes)) return false;
    *value = 0;
    for (size_t i = 0; i < bytes.len; i++) *value = *value << 8 | bytes.data[i];
    return true;
}

/* Finds the least step and the width. False if some row has no such cell. */
static bool survey(const table_t *table, unsigned kind, uint64_t *base, unsigned *width)
{
    uint64_t above = 0, value, least = UINT64_MAX, greatest = 0;
    uint8_t *row = table->first;
    for (unsigned i = 0; i < table->count; i++, row = next_row(row), above = value) {
        pith_bytes_t rest = rest_of(row);
        if (!take_cell(&rest, kind, &value)) return false;
        if (i > 0) {
            uint64_t step = (value - above) ^ SIGN;
            if (step < least) least = step;
            if (step > greatest) greatest = step;
        }
    }
    if (table->count == 1) least = greatest = SIGN;
    *base = least ^ SIGN;
    *width = 0;
    for (uint64_t spread = greatest - least; spread; spread >>= 1) ++*width;
    if (*width == 63) *width = 64;
    return true;
}

static bool put_column(table_t *table, unsigned kind)
{
    uint64_t base, above = 0, value = 0;
    unsigned width, byte = 0, filled = 0;
    uint8_t *row = table->first;
    if (table->columns == MAX_COLUMNS || !survey(table, kind, &base, &width)) return false;
    pith_put(table->out, (uint8_t)(kind << 6 | (width == 64 ? 63 : width)));
    for (unsigned i = 0; i < table->count; i++, row = next_row(row), above = value) {
        pith_bytes_t before = rest_of(row), rest = before;
        uint64_t bits;
        take_cell(&rest, kind, &value);
        leave(row, rest.len);
        if (i == 0) {
            pith_put_all(table->out, before.data, before.len - rest.len);
            pith_put_varint(table->out, base << 1 ^ (0 - (base >> 63)));
            continue;
        }
        bits = value - above - base;
        for (unsigned left = width; left; left--, bits >>= 1) {
            byte |= (unsigned)(bits & 1) << filled;
            if (++filled < 8) continue;
            pith_put(table->out, (uint8_t)byte);
            byte = filled = 0;
        }
    }
    if (filled) pith_put(table->out, (uint8_t)byte);
    table->columns++;
    return true;
}

static void put_columns(table_t *table, const pith_type_t *type)
{
    for (size_t i = 0; type->layout && i < type->layout->column_count; i++) {
        if (!put_column(table, type->layout->columns[i])) return;
    }
    for (size_t i = 0; i < type->field_count; i++) {
        const pith_field_t *field = &type->fields[i];
        unsigned kind = field->traits & PITH_KIND_MASK;
        unsigned cell = kind == PITH_KIND_SIGNED ? CELL_SIGNED : CELL_UNSIGNED;
        if (kind == PITH_KIND_FLOAT) cell = field->size == 4 ? CELL_F32 : CELL_F64;
        if (i == 0 || field[-1].traits & PITH_FIELD_ENDS_GROUP) {
            for (size_t bytes = (pith_bitmap_bits(field) + 7) / 8; bytes; bytes--) {
                if (!put_column(table, CELL_UNSIGNED)) return;
            }
        }
        if (kind >= PITH_KIND_TEXT || field->traits & PITH_FIELD_BOUNDED) return;
        for (uint16_t left = field->count; left; left--) {
            if (!put_column(table, cell)) return;
        }
    }
}

/* Returns whether there are any. */
static bool put_tails(const table_t *table)
{
    pith_bytes_t before = {table->first, 0};
    uint8_t *row = table->first;
    bool any = false;
    for (unsigned i = 0; i < table->count; i++, row = next_row(row)) any |= rest_of(row).len != 0;
    row = table->first;
    for (unsigned i = 0; any && i < table->count; i++, row = next_row(row)) {
        pith_bytes_t tail = rest_of(row);
        if (tail.len == before.len && memcmp(tail.data, before.data, tail.len) == 0) {
            pith_put(table->out, 0);
        } else {
            pith_put_varint(table->out, tail.len + 1);
            pith_put_all(table->out, tail.data, tail.len);
        }
        before = tail;
    }
    return any;
}

void pith_put_batch(pith_writer_t *out, const pith_type_t *type, uint8_t *rows, uint8_t count)
{
    table_t table = {out, rows, count, 0};
    size_t columns_at;
    for (unsigned i = 0; i < count; i++, rows = next_row(rows)) {
        leave(rows, pith_u16_at(rows + LEN));
    }
    pith_put(out, count);
    columns_at = out->len;
    pith_put(out, 0);
    put_columns(&table, type);
    if (put_tails(&table)) table.columns |= TAILS_FOLLOW;
    if (columns_at < out->room) out->data[columns_at] = table.columns;
}
