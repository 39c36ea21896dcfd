//! `DeviceService`.

use futures_util::stream;
use tonic::{Request, Response};

use super::{Api, Replies, Reply, open};
use crate::{
    auth::Permission,
    machine::LabelChange,
    model::DeviceId,
    wire::{
        pb::{self, device_service_server::DeviceService},
        service::{fleet, receipt::text, request},
    },
};

#[tonic::async_trait]
impl DeviceService for Api {
    async fn get_device(&self, request: Request<pb::GetDeviceRequest>) -> Reply<pb::GetDeviceResponse> {
        let (caller, request) = open(request, Permission::Read)?;
        let view = self.homes.within(&caller)?.device(&request.device_id.parse()?).await?;
        Ok(Response::new(pb::GetDeviceResponse { device: Some(fleet::device(view)) }))
    }

    async fn list_devices(&self, request: Request<pb::ListDevicesRequest>) -> Reply<pb::ListDevicesResponse> {
        let (caller, request) = open(request, Permission::Read)?;
        let (filter, limit) = (fleet::device_filter(request.filter)?, request::page_size(request.page_size)?);
        let after = request::optional(&request.page_token).map_err(|_| request::malformed_page_token())?;
        let (views, next) =
            self.homes.within(&caller)?.devices(filter, after.unwrap_or_default(), limit).await?;
        let devices = views.into_iter().map(fleet::device).collect();
        Ok(Response::new(pb::ListDevicesResponse { devices, next_page_token: text(&next) }))
    }

    type StreamDevicesStream = Replies<pb::StreamDevicesResponse>;

    async fn stream_devices(
        &self,
        request: Request<pb::StreamDevicesRequest>,
    ) -> Reply<Self::StreamDevicesStream> {
        let (caller, request) = open(request, Permission::Read)?;
        let reader = self.homes.within(&caller)?.watch_devices(fleet::device_filter(request.filter)?);
        Ok(Response::new(Box::pin(stream::try_unfold(reader, async |mut reader| {
            let changes = reader.next().await?;
            let devices = changes.devices.into_iter().map(fleet::device).collect();
            let gone_device_ids = changes.gone.iter().map(ToString::to_string).collect();
            Ok(Some((pb::StreamDevicesResponse { devices, gone_device_ids }, reader)))
        }))))
    }

    async fn set_labels(&self, request: Request<pb::SetLabelsRequest>) -> Reply<pb::SetLabelsResponse> {
        let (caller, request) = open(request, Permission::Operate)?;
        request::check_count("changes", request.changes.len())?;
        let (mut response, mut changes) = (pb::SetLabelsResponse::default(), Vec::new());
        for pb::LabelChange { device_id, set, remove } in request.changes {
            match DeviceId::parse(&device_id) {
                Ok(id) => changes.push((id, LabelChange { set, remove, register: request.register })),
                Err(refusal) => drop(response.refused.insert(device_id, refusal.message)),
            }
        }
        let _share = caller.carry_weights(changes.iter().map(|_| 0))?;
        let ids: Vec<_> = changes.iter().map(|(id, _)| id.to_string()).collect();
        for (id, result) in ids.into_iter().zip(self.homes.within(&caller)?.relabel(changes).await?) {
            match result {
                Ok(changed) => response.changed += u32::from(changed),
                Err(refusal) => drop(response.refused.insert(id, refusal.message)),
            }
        }
        Ok(Response::new(response))
    }

    async fn remove_device(
        &self,
        request: Request<pb::RemoveDeviceRequest>,
    ) -> Reply<pb::RemoveDeviceResponse> {
        let (caller, request) = open(request, Permission::Operate)?;
        self.homes.within(&caller)?.remove_device(&request.device_id.parse()?).await?;
        Ok(Response::new(pb::RemoveDeviceResponse {}))
    }
}
