//! chunkrelay as the middle stage of a pipeline: orders are generated, priced by a pool of workers
//! and totalled. One worker leaves half way, and the total does not show it.
//!
//! `cargo run --example pipeline`

use chunkrelay::{Error, Relay, WorkError, Worker};
use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};

const ORDERS: u64 = 100_000;

#[derive(Serialize, Deserialize)]
struct Order {
    id: u64,
    items: u64,
}

#[derive(Serialize, Deserialize)]
struct Invoice {
    order: u64,
    cents: u64,
}

/// In a real pipeline this runs on other machines.
fn price(record: &[u8]) -> Result<Vec<u8>, WorkError> {
    let order: Order = serde_json::from_slice(record).map_err(WorkError::bad_data)?;
    if order.items == 0 {
        return Err(WorkError::bad_data("an order needs an item"));
    }
    Ok(serde_json::to_vec(&Invoice { order: order.id, cents: order.items * 250 })?)
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut workers = vec![Worker::builder().serve(price)?, Worker::builder().serve(price)?];
    let relay = Relay::builder().servers(workers.iter().map(Worker::url)).one_to_one().start()?;

    let orders = (0..ORDERS).map(|id| Order { id, items: id % 40_000 });
    let records = orders.map(|order| serde_json::json!(order).to_string());
    let mut invoices = std::pin::pin!(relay.stream(stream::iter(records)));

    let mut total_cents = 0;
    while let Some(result) = invoices.next().await {
        let invoice: Invoice = match result {
            Ok(line) => serde_json::from_slice(&line)?,
            Err(Error::Rejected(rejected)) => {
                println!("{rejected}");
                continue;
            }
            Err(error) => return Err(error.into()),
        };
        total_cents += invoice.cents;
        if invoice.order == ORDERS / 2 {
            workers.pop();
        }
    }
    println!("{total_cents} cents in all, after {} failovers", relay.status().failovers());
    Ok(())
}
