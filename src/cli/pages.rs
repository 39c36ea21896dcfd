//! Reads a listing that comes in pages.

const LARGEST: usize = 1000;

/// The first `limit` items, or all. `ask` gets a page's size and token, and gives its items and the next token.
pub async fn collect<T>(
    limit: Option<u32>,
    mut ask: impl AsyncFnMut(i32, String) -> anyhow::Result<(Vec<T>, String)>,
) -> anyhow::Result<Vec<T>> {
    let limit = limit.map_or(usize::MAX, |limit| limit as usize);
    let (mut items, mut token) = (Vec::new(), String::new());
    loop {
        let (page, next) = ask((limit - items.len()).min(LARGEST) as i32, token).await?;
        items.extend(page);
        if next.is_empty() || items.len() >= limit {
            return Ok(items);
        }
        token = next;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn short_pages_are_followed_up_to_the_limit_or_the_end() {
        for (limit, count) in [(Some(2), 2), (Some(7), 7), (Some(50), 10), (None, 10)] {
            let items = collect(limit, async |size, token| {
                let first = token.parse().unwrap_or(0);
                let end = (first + size.min(3)).min(10);
                Ok(((first..end).collect(), if end < 10 { end.to_string() } else { String::new() }))
            });
            assert_eq!(items.await.unwrap(), Vec::from_iter(0..count));
        }
    }
}
