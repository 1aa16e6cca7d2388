//! Embeddings: which passages mean what a query means, whatever their words.

/// Half as many as are read for their words.
const MOST_NEAREST: usize = 24;

/// A usual cosine below this is chance, in a model that gives unrelated texts about 0.
const NOISE: f32 = 0.25;

/// An embedding at one byte a dimension, which ranks as well as four.
pub struct Vector {
    parts: Box<[i8]>,
    norm: f32,
}

impl Vector {
    pub fn of(embedding: &[f32]) -> Self {
        let largest = embedding
            .iter()
            .fold(f32::MIN_POSITIVE, |largest, part| largest.max(part.abs()));
        Self::new(
            embedding
                .iter()
                .map(|part| (part / largest * 127.0).round() as i8)
                .collect(),
        )
    }

    pub fn from_bytes(bytes: &[u8]) -> Self {
        Self::new(bytes.iter().map(|byte| byte.cast_signed()).collect())
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        self.parts.iter().map(|part| part.cast_unsigned()).collect()
    }

    pub fn len(&self) -> usize {
        self.parts.len()
    }

    fn new(parts: Box<[i8]>) -> Self {
        Self {
            norm: dot(&parts, &parts).sqrt().max(1.0),
            parts,
        }
    }
}

/// Each with its likeness: 1 for the same meaning, and 0 for that of the log's usual passage. Models differ in how
/// alike they find unrelated texts, so the cosine alone says little.
pub fn nearest<'a>(
    query: &Vector,
    log: impl Iterator<Item = (&'a i64, &'a Vector)>,
) -> Vec<(i64, f32)> {
    let comparable = log.filter(|(_, vector)| vector.len() == query.len());
    let cosine = |vector: &Vector| dot(&query.parts, &vector.parts) / (query.norm * vector.norm);
    let mut all: Vec<(i64, f32)> = comparable
        .map(|(id, vector)| (*id, cosine(vector)))
        .collect();
    all.sort_unstable_by(|a, b| b.1.total_cmp(&a.1).then(b.0.cmp(&a.0)));
    let usual = all
        .get(all.len() * 3 / 4)
        .filter(|(_, cosine)| all.len() > 1 && *cosine > NOISE)
        .map_or(0.0, |(_, cosine)| *cosine);
    all.truncate(MOST_NEAREST);
    all.into_iter()
        .map(|(id, cosine)| (id, (cosine - usual) / (1.0 - usual).max(0.01)))
        .collect()
}

fn dot(one: &[i8], other: &[i8]) -> f32 {
    one.iter().zip(other).fold(0_i32, |sum, (a, b)| {
        sum.wrapping_add(i32::from(*a) * i32::from(*b))
    }) as f32
}
