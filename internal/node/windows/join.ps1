# Gives kubeadm's flags to a kubelet that runs as a native service.
#
# Such a service has a fixed command line. The image's RestartKubelet.ps1 rebuilds that after the join, but
# by then the Node has registered without its taints and its cloud provider.

# Cluster API writes this file with an encoder, so its layout is fixed. Long values are folded.
function Read-Registration {
    $text = (ConvertFrom-Data (Read-File (Get-Path 'C:/run/kubeadm/kubeadm-join-config.yaml'))) -replace '\r' -replace '\n {6,}', ' '
    [regex]::Match($text, '(?m)^nodeRegistration:((\n .*)*)').Groups[1].Value
}

function Get-Scalar($Text, $KeyPattern) {
    $value = [regex]::Match($Text, "(?m)^${KeyPattern}: (.*)").Groups[1].Value
    if ($value -match "^'(.*)'$") { $Matches[1].Replace("''", "'") } else { ConvertFrom-Quoted $value }
}

function Get-Section($Text, $Key) { [regex]::Match($Text, "\n  ${Key}:((\n  [- ].*)*)").Groups[1].Value }

function Get-JoinFlags {
    $registration, $flags = (Read-Registration), [ordered]@{}
    $flags['hostname-override'] = Get-Scalar $registration '  name'
    $flags['container-runtime-endpoint'] = Get-Scalar $registration '  criSocket'
    $flags['register-with-taints'] = @(foreach ($item in (Get-Section $registration 'taints') -split '\n  -' -ne '') {
            "$(Get-Scalar $item ' +key')=$(Get-Scalar $item ' +value'):$(Get-Scalar $item ' +effect')".Replace('=:', ':')
        }) -join ','
    foreach ($name in $flags.Keys) { if ($flags[$name]) { "--$name=$($flags[$name])" } }
    # These come last, and so override those. kubeadm's v1beta4 has a list of them, and v1beta3 a map.
    $extra = Get-Section $registration 'kubeletExtraArgs'
    if ($extra -match '^\n  -') { foreach ($item in $extra -split '\n  -' -ne '') { "--$(Get-Scalar $item ' +name')=$(Get-Scalar $item ' +value')" } }
    else { foreach ($line in $extra -split '\n' -ne '') { "--$($line.Trim() -replace ':.*')=$(Get-Scalar $line '[^:]+')" } }
}

function ConvertTo-Argument($Text) { if ($Text -match '[\s"]') { '"' + ($Text -replace '(\\*)"', '$1$1\"' -replace '\\+$', '$0$0') + '"' } else { $Text } }

# The image's script exits with 0 whatever has become of the service.
function Add-RestartCheck {
    $path = Get-Path 'C:/k/RestartKubelet.ps1'
    $script = ConvertFrom-Data (Read-File $path)
    if (!$script -or $script.Contains('latchkey')) { return }
    # It also makes the service anew, without the proxy's variables.
    $dir = $Run.Dir
    $proxy = "if ([IO.File]::Exists('$dir/proxy.env') -and [IO.File]::Exists('$dir/install.ps1')) { & '$dir/install.ps1' -Live '$dir/registry.bundle'; Restart-Service kubelet }"
    $check = 'foreach ($try in 1..20) { Start-Sleep 3; if ((Get-CimInstance Win32_Service -Filter "Name=''kubelet''").State -eq ''Running'') { exit 0 } }'
    $line = 'latchkey: error: the kubelet does not run after RestartKubelet.ps1'
    $fail = "[IO.File]::AppendAllText('$dir/install.log', ""$line``r``n""); [Console]::Out.WriteLine('$line'); exit 1"
    # 5.1 needs the byte order mark to read the image's text as UTF-8.
    $Run.Plan[$path] = ConvertTo-Data "$([char]65279)& {`n$script`n}`n$proxy`n$check`n$fail`n"
}

function Set-KubeletFlags {
    $service = Get-ServiceInfo 'kubelet'
    $flags = (Get-JoinFlags | ForEach-Object { ConvertTo-Argument $_ }) -join ' '
    if ("$($service.PathName)" -notmatch '--windows-service' -or $service.PathName.Contains($flags)) { return }
    $code = (Invoke-CimMethod -InputObject $service -MethodName Change -Arguments @{ PathName = "$($service.PathName.Trim()) $flags" }).ReturnValue
    if ($code) { throw "the kubelet service cannot be given kubeadm's flags: Win32_Service.Change returned $code" }
    Write-Log "gave kubeadm's flags to the kubelet service"
}
